// Model 4 with our priors: centred covariates, centred items, and non-centred pupils, schools and targets.
data {
  int P, I;
  array[I, P] int y;
  array[P] int school;
  array[I] int item_target;
  matrix[P, 2] pupil_x;
  matrix[I, 3] item_x;
  vector[2] pupil_scale;
  vector[3] item_scale;
}
parameters {
  vector[2] pupil_coef;
  vector[3] item_coef;
  vector<lower=0>[4] sds;
  vector[P] pupil_z;
  vector[max(school)] school_z;
  vector[max(item_target)] target_z;
  vector[I] easiness;
}
transformed parameters {
  vector[max(school)] school_effect = sds[2] * school_z;
  vector[max(item_target)] target_effect = sds[3] * target_z;
}
model {
  vector[P] ability = pupil_x * pupil_coef + sds[1] * pupil_z + school_effect[school];
  pupil_coef ~ normal(0, pupil_scale);
  item_coef ~ normal(0, item_scale);
  sds ~ normal(0, 1.5);
  pupil_z ~ std_normal();
  school_z ~ std_normal();
  target_z ~ std_normal();
  easiness ~ normal(item_x * item_coef + target_effect[item_target], sds[4]);
  for (i in 1:I) {
    y[i] ~ bernoulli_logit(ability + easiness[i]);
  }
}

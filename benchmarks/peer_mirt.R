# Prints the seconds that mirt takes for point estimates with standard errors, on one thread.
# Arguments: a CSV file of persons by items, and an item type or, for a bifactor model, each item's specific trait.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(mirt))
scores <- read.csv(arguments[1])
model <- arguments[-1]

fit <- function(scores, ...) {
  if (length(model) == 1) {
    mirt(scores, 1, itemtype = model, verbose = FALSE, ...)
  } else {
    bfactor(scores, as.integer(model), verbose = FALSE, ...)
  }
}

# As for us, the process has fitted before.
invisible(suppressWarnings(suppressMessages(fit(scores, technical = list(NCYCLES = 2)))))
cat(system.time(fit(scores, SE = TRUE))[["elapsed"]])

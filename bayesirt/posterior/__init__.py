"""What is computed from the draws. Nothing here knows which graph was sampled, or compiles one."""

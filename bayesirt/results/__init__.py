"""What is computed from a fit's draws: tables, persons, scoring, prediction, checks and comparison."""

"""What users call. It only checks arguments and delegates."""

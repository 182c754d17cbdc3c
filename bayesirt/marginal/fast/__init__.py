"""The compiled code behind the rules."""

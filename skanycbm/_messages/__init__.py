"""What the package says to its user: errors, warnings, checks of arguments and progress bars."""

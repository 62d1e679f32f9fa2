"""Class names: the forms that label files come in, and the tables that `eval` reads too."""

"""The recipe's sections that need no other package."""

"""The recipe sections that do not depend on any other package."""

"""Looking back at registered versions: listing, scoring and comparing them. Nothing is changed."""

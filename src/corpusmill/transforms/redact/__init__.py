"""Replacing e-mail addresses, phone and card numbers, IBANs and IP addresses by markers."""

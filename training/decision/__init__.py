"""Tier 3: a ModernBERT that answers the three questions."""

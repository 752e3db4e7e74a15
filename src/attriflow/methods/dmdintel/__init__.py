"""DMDIntel: word scores from the dynamic modes of hidden states."""

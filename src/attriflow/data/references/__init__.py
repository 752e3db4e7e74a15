"""References: rationales from outside the explained model, such as people's highlights, to compare explanations
with."""

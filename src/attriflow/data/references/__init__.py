"""References: statements from outside the model of which words matter, which explanations are compared with."""

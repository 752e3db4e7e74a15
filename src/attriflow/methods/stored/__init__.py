"""Scores that were made elsewhere, such as by SHAP or Inseq, as a method that can be judged like any other."""

"""Turning a study's config into its jobs, checking what they need, and estimating their cost."""

# The workflow is in workflow/Snakefile. This file lets `attriflow run` and `include` reach it from the top folder.
# Unlike `include:`, this call keeps that file's default target.
workflow.include("workflow/Snakefile", overwrite_default_target=True)

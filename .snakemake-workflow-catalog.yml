# What the Snakemake workflow catalog says on running this workflow.
usage:
  mandatory-flags:
    desc: >-
      No flag is needed. The rules import the Python package attriflow, so first install this repository with pip, at
      the same release as the workflow. That also installs the release of Snakemake that it needs.
    flags: ""
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true

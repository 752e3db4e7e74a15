# The interpreter comes from conda. attriflow.post-deploy.sh then installs requirements.lock,
# so a cluster runs the same package versions as `make run`.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip

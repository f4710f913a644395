# For teams that use `prefect deploy`. Copy this file next to your recipe.
# The workers need corpusmill installed, and the pool corpusmill-cpu must exist.

build:
  # Checks the recipe, and creates the GPU pool, its deployment and the recovery automations.
  - corpusmill.deployments.deploying.prepare:
      id: recipe
      recipe: recipe.yaml

pull:
  # The code is installed, so there is nothing to fetch.
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: "{{ recipe.name }}"
    entrypoint: corpusmill.flows.mill.mill
    parameters:
      recipe: "{{ recipe.parameters.recipe }}"
      gpu_deployment: "{{ recipe.parameters.gpu_deployment }}"
    tags: [corpusmill]  # The automations watch runs with this tag.
    concurrency_limit: 1
    work_pool:
      name: corpusmill-cpu
      job_variables:
        env: "{{ recipe.job_variables.env }}"
    schedules:  # These count here, not the recipe's `schedule`.
      - cron: "0 3 * * *"
        timezone: UTC
        slug: nightly  # With a slug, a paused schedule stays paused when it changes.

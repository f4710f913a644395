"""Work pools, deployments, schedules, automations and the local stack."""

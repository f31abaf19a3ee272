"""From source and observation to candidate patches. Pure: no process and no clock."""

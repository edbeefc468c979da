"""What the cluster needs: its add-ons and the teams' applications, including those that look like waste."""

from tests.messy.in_use import backups, edge, gitops, monitoring, operators, system, teams


def plant(planter):
    for scene in (system, edge, monitoring, operators, teams, gitops, backups):
        scene.plant(planter)

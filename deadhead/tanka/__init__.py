"""Tanka: environments, their order of apply, and their orphans."""

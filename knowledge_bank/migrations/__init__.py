"""Alembic's environment. A new revision also changes `schema.REVISION`."""

"""All SQL: the schema, the ledger, and stored models."""

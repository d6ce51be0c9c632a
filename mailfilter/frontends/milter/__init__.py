"""Milter protocol 6, for Postfix and Sendmail."""

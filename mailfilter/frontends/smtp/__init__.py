"""The SMTP proxy. It holds no queue: 250 means that the next hop said 250."""

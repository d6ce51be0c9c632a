"""The protocols. Each only translates a Decision, and none imports another."""

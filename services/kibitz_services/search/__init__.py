"""The search service: runs the agents for the gateways, with inference in process or on Triton."""

"""The gRPC and REST servers, which call one `Service`."""

"""Answering requests for actions. It knows neither protobuf nor HTTP."""

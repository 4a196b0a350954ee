from rollcast_client.v1.policy_pb2 import *

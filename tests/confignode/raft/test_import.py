import importlib
import socket


def test_the_library_leaves_the_socket_module_working():
    importlib.import_module("kalends_confignode.raft")
    assert socket.inet_ntop(socket.AF_INET, bytes([127, 0, 0, 1])) == "127.0.0.1"

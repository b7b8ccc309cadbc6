"""Carries Dynamo's own events on loopback. With no broker, its processes listen on every address.

Prints the value for DYN_ZMQ_BROKER_URL, and runs until it is stopped.
"""

import zmq


def main() -> None:
    context = zmq.Context()
    incoming, outgoing = context.socket(zmq.XSUB), context.socket(zmq.XPUB)

    for socket in (incoming, outgoing):
        socket.bind("tcp://127.0.0.1:0")
    xsub, xpub = (socket.getsockopt_string(zmq.LAST_ENDPOINT) for socket in (incoming, outgoing))

    print(f"xsub={xsub},xpub={xpub}", flush=True)
    zmq.proxy(incoming, outgoing)


if __name__ == "__main__":
    main()

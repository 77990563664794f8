import numpy as np
import yonder

weights = np.arange(4096, dtype=np.float32)  # Or a PyTorch tensor, or bytes.
listener = yonder.listen("127.0.0.1:0")

# The two ends could as well be two processes, or two hosts.
with yonder.connect(listener.address) as peer:
    client = listener.accept()
    grant = client.grant(weights, yonder.Access.READ | yonder.Access.WRITE)
    client.send(grant.remote.encode())  # The owner can now go on computing: its peer is served.

    table = yonder.Remote.decode(peer.receive())
    out = np.empty(1024, dtype=np.float32)
    peer.read(out, table[4096:8192], timeout=1.0)  # Straight into the array.
    peer.write(-out, table)
    print(out[:3], weights[:3], "over", peer.transport)

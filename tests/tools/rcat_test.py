"""yonder cat --plain against a peer that follows the protocol of mooshika's rcat."""

from subprocess import PIPE

import plain_peer
from fixtures import ToolTest, noise
from programs import main

MIB = 1 << 20
ANSWER = b"\0"


class Rcat(ToolTest):
    def client(self, *options, **streams):
        listener = plain_peer.Listener(self)
        return self.spawn("cat", "--plain", listener.address, *options, **streams), listener.accept()

    def blocks_from(self, peer):
        blocks = []
        while (block := peer.receive()) is not None:
            blocks.append(block)
            peer.send(ANSWER)
        peer.close()
        return blocks

    def test_it_sends_blocks_of_1_mib_and_then_closes(self):
        data = noise(2 * MIB + 10)
        client, peer = self.client(stdin=self.file("data", data))
        self.assertTrue(self.blocks_from(peer) == [data[:MIB], data[MIB : 2 * MIB], data[2 * MIB :]])
        self.expect_end(client, 0)

    def test_no_block_is_a_lone_zero_byte(self):
        for size in range(7, 13):
            client, peer = self.client("--block-size", "4", stdin=self.file("zeros", bytes(size)))
            blocks = self.blocks_from(peer)
            self.assertEqual(b"".join(blocks), bytes(size))
            self.assertLessEqual({len(block) for block in blocks}, {2, 3, 4})
            self.expect_end(client, 0)

    def test_a_lone_zero_byte_at_the_end_is_reported_and_not_lost_in_silence(self):
        client, peer = self.client(stdin=self.file("zero", b"\0"))
        self.assertEqual(self.blocks_from(peer), [])
        self.expect_end(client, 1, "lone zero byte")

    def test_the_next_block_waits_for_the_answer_and_an_unanswered_one_is_a_failure(self):
        client, peer = self.client("--block-size", "4", stdin=self.file("data", b"abcdefghijkl"), stdout=PIPE)
        self.assertEqual(peer.receive(), b"abcd")
        for _ in range(3):
            peer.send(b"ping")
            self.assertEqual(peer.receive(), ANSWER)
        peer.close()
        self.expect_end(client, 1, "before it had confirmed")
        self.assertEqual(client.stdout.read(), b"ping" * 3)

    def test_it_answers_each_block_once_that_is_written_out(self):
        output = self.folder / "output"
        listener, address = self.spawn_listener("cat", "--plain", stdout=output)
        peer = plain_peer.connect(self, address)
        sent = b""
        for block in (b"a", noise(MIB), b"\0", b"\0\0"):
            peer.send(block)
            sent += block
            self.assertEqual(peer.receive(), ANSWER)
            self.assertTrue(output.read_bytes() == sent)
        peer.close()
        self.expect_end(listener, 0)

    def test_a_block_beyond_the_limit_is_refused(self):
        listener, address = self.spawn_listener("cat", "--plain")
        plain_peer.connect(self, address).send(bytes(MIB + 1))
        self.expect_end(listener, 1, "longer than the receive")


if __name__ == "__main__":
    main()

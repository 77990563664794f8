"""yonder replay, on the recordings of earlier releases, on mooshika's, and on bad ones."""

import gzip
import json
import re
import shlex
import struct

from fixtures import CLIENT, RECORDINGS, SERVER, ToolTest, ninep_conversation, noise
from programs import SOURCE, YONDER, main, run

# As the first release wrote it. It is never to be made anew: users have files like it.
VERSION_1 = RECORDINGS / "version-1.pcap"
CONVERSATION = ninep_conversation(16)
RAW_IP, ETHERNET = 101, 1


def pcap(packets, link=RAW_IP, snap=65535, order="<"):
    """`packets` has the kept bytes and the full length of each."""
    header = struct.pack(order + "IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, link)
    return header + b"".join(struct.pack(order + "IIII", 1, 0, len(kept), size) + kept for kept, size in packets)


def packets_of(content):
    place = 24
    while place < len(content):
        size = struct.unpack_from("<I", content, place + 8)[0]
        yield content[place + 16 : place + 16 + size], size
        place += 16 + size


def pcapng_block(kind, layout, *fields, data=b"", order="<"):
    body = struct.pack(order + layout, *fields) + data + bytes(-len(data) % 4)
    length = struct.pack(order + "I", 12 + len(body))
    return struct.pack(order + "I", kind) + length + body + length


def pcapng_section(links, order="<"):
    header = pcapng_block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1, order=order)
    return header + b"".join(pcapng_block(1, "HHI", link, 0, 0, order=order) for link in links)


def rmitm_packets(conversation, truncate=4096, early_release=False, client_port=40000):
    """The layout in mooshika's rmitm.c. Its early releases count the IPv6 header into the payload's length."""
    hosts = [bytes(8) + b"\xff\xff\0\0" + bytes([10, 0, 0, number]) for number in (1, 2)]
    ports, sequence = (client_port, 5640), [0, 0]
    for speaker, message in conversation:
        hearer = 1 - speaker
        length = min(60 + len(message), max(truncate, 65535))
        ip_length = (length if early_release else 20 + len(message)) % 65536
        ip = struct.pack(">IHBB", 6 << 28, ip_length, 6, 1) + hosts[speaker] + hosts[hearer]
        tcp = struct.pack(
            ">HHIIBBHI", ports[speaker], ports[hearer], sequence[speaker], sequence[hearer], 80, 16, 100, 0
        )
        sequence[speaker] += len(message)
        yield (ip + tcp + message)[: min(length, truncate)], length


class Replay(ToolTest):
    def test_a_recording_of_version_1_plays_in_both_roles(self):
        for path in (VERSION_1, VERSION_1.with_suffix(".pcapng")):
            self.expect_recording_of(path, CONVERSATION)
        self.assertEqual(self.replay_to_a_peer(SERVER, VERSION_1)[1].private_data, b"hello")

    def difference(self, side, steps, last, *options):
        """The peer follows the recording for some steps, and then does as `last` says."""
        replay, peer = self.replay_to_a_peer(side, VERSION_1, "--json", *options)
        self.play(peer, side, CONVERSATION[:steps])
        if last == "close":
            peer.close()
        elif last != "wait":
            peer.send(last)
        result = json.loads(replay.line_with('"same"'))
        self.assertEqual((replay.finish()[0], result["same"]), (1, False))
        return result

    def test_the_first_difference_is_reported(self):
        read = CONVERSATION[5][1]
        for last, kind, byte, text in [
            (read[:20] + b"XY" + read[22:], "content", 20, "at byte 20, expected 39 61 62 .*, got 58 59 62 "),
            (read[:-1], "size", 26, "expected 27 bytes, got 26"),
            (read + b"!", "size", 27, "expected 27 bytes, got 28"),
            (bytes(70_000), "size", None, "too long"),
            ("close", "ended", None, "closed the connection early"),
        ]:
            with self.subTest(text=text):
                result = self.difference(SERVER, 5, last)
                self.assertRegex(result.pop("text"), text)
                common = {"role": "client", "connection": 1, "sent": 3, "received": 2, "cut": False, "same": False}
                self.assertEqual(result, {**common, "difference": kind, "message": 6, "packet": 8, "byte": byte})
        self.assertEqual(self.difference(CLIENT, 8, b"one more")["difference"], "extra")
        self.assertEqual(self.difference(CLIENT, 0, "wait", "--timeout", "50ms")["difference"], "missing")

    def test_a_peer_that_should_close_and_does_not_is_a_difference(self):
        content = VERSION_1.read_bytes()
        only_the_close = self.file("close", content[:24] + content[-100:])
        replay, _ = self.replay_to_a_peer(CLIENT, only_the_close, "--timeout", "50ms")
        replay.line_with("connection 1 differs at message 1 (packet 1): expected the peer to close")
        self.assertEqual(replay.finish()[0], 1)

    def test_an_interruption_is_no_success(self):
        replay, _ = self.replay_to_a_peer(CLIENT, VERSION_1, "--timeout", "1h")
        replay.press_ctrl_c()
        replay.line_with("interrupted")
        self.assertEqual(replay.finish()[0], 1)

    def test_without_comparing_any_answer_will_do(self):
        replay, peer = self.replay_to_a_peer(SERVER, VERSION_1, "--no-compare")
        self.play(
            peer, SERVER, [(speaker, message if speaker == CLIENT else b"?") for speaker, message in CONVERSATION]
        )
        self.assertEqual(
            replay.finish(), (0, ["played the client of connection 1: sent 4, received 4, not compared"])
        )

    def test_mooshikas_recordings_play(self):
        conversation = ninep_conversation(65_000)
        for early_release, order in ((False, "<"), (True, ">")):
            content = pcap(rmitm_packets(conversation, 65535, early_release), order=order)
            self.expect_recording_of(self.file("rmitm", content), conversation)
        conversation = ninep_conversation(200_000)
        self.expect_recording_of(
            self.file("large", pcap(rmitm_packets(conversation, 250_000), snap=250_000)), conversation
        )

    def test_mooshikas_connections_are_told_apart_and_a_banner_must_be_declared(self):
        banner = [(SERVER, b"welcome"), (CLIENT, b"thanks")]
        other = [(SERVER, b"go away"), (CLIENT, b"sorry")]
        mixed = [
            packet for pair in zip(rmitm_packets(other), rmitm_packets(banner, client_port=1)) for packet in pair
        ]
        self.expect_recording_of(self.file("rmitm", pcap(mixed)), banner, "--server-first", "--connection", "2")

    def test_what_mooshika_clipped_is_compared_but_never_sent(self):
        conversation = [(CLIENT, b"read"), (SERVER, noise(100_000))]
        for truncate in (4096, 65535):
            for early_release in (False, True):
                path = self.file("rmitm", pcap(rmitm_packets(conversation, truncate, early_release)))
                self.expect_recording_of(path, conversation, sides=[SERVER])
                self.expect_refusal(
                    path, f"packet 2, at byte 104: .* snapped to {truncate - 60} of its 65475 or more"
                )

    def expect_refusal(self, path, cause, *options):
        done = run(YONDER, "replay", path, "--listen", "0", *options)
        self.expect_failure(done, 1, f"^yonder: .*{re.escape(path.name)}: .*{cause}")
        self.assertEqual(done.stdout, "")

    def test_a_cut_recording_plays_as_far_as_it_goes_and_fails(self):
        for path in (VERSION_1, VERSION_1.with_suffix(".pcapng")):
            content = path.read_bytes()
            size = content.index(CONVERSATION[5][1]) + 3
            said = self.expect_recording_of(self.file("cut", content[:size]), CONVERSATION[:5], status=1)
            self.assertRegex(
                said, rf"cut: packet 8, at byte \d+: the file is cut off at byte {size}; playing as far"
            )

    def test_bad_files_are_refused_with_the_cause_and_the_position(self):
        good = VERSION_1.read_bytes()
        real_tcp = struct.pack(">IHBB", 6 << 28, 20, 6, 64) + bytes(52)
        for content, cause in [
            (b"", "it is empty"),
            (good[:10], "cut off at byte 10, within its header"),
            (good[:24], "it has no packets"),
            (good[:50], "packet 1, at byte 24: the file is cut off at byte 50"),
            (b"Dear reader, this is a letter.\n", "byte 0: it is not a pcap or pcapng file"),
            (pcap([(bytes(60), 60)], link=ETHERNET), "a foreign capture, of Ethernet"),
            (pcap([(b"\x45" + bytes(39), 40)]), "packet 1, at byte 24: it is a foreign packet"),
            (good + pcap([(real_tcp, 60)])[24:], f"packet 12, at byte {len(good)}: it is a foreign packet"),
            (good[:32] + b"\xff" * 4 + good[36:], "packet 1, at byte 24: it is damaged"),
            (
                good.replace(b"yonder\x01", b"yonder\x02"),
                "packet 1, at byte 24: it has version 2 .* use a newer yonder",
            ),
        ]:
            with self.subTest(cause=cause):
                self.expect_refusal(self.file("bad", content), cause)
        self.expect_refusal(self.folder / "absent", "No such file")
        self.expect_refusal(self.folder, "not a regular file")
        self.expect_refusal(VERSION_1, "no connection 2, but 1 connection", "--connection", "2")

    def test_what_wireshark_saved_keeps_its_version_and_shows_its_snapping(self):
        newer = self.file("newer", VERSION_1.read_bytes().replace(b"yonder\x01", b"yonder\x07"))
        saved = self.folder / "saved"
        for source, options, cause in [
            (newer, (), "version 7 of the recording format"),
            (VERSION_1, ("-s", "50"), r"packet 1, at byte \d+: it was snapped to 50 bytes, within its headers"),
            (VERSION_1, ("-s", "100"), r"packet 4, at byte \d+: the server's message was snapped to 16 of its 21"),
        ]:
            self.wireshark("editcap", "-F", "pcapng", *options, source, saved)
            self.expect_refusal(saved, cause)

    def test_wrong_usage(self):
        for arguments in ((), (VERSION_1,), (VERSION_1, "1", "--listen", "2")):
            self.expect_failure(run(YONDER, "replay", *arguments), 2, "needs a recording, and either")

    def test_the_manual_has_every_option(self):
        for command, page in (("cat", "cat.md"), ("tap", "recordings.md"), ("replay", "recordings.md")):
            text = self.succeed(YONDER, command, "--help")
            self.assertIn(f"Examples:\n  yonder {command}", text)
            for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
                self.assertIn(f"`{option}", (SOURCE / "docs" / page).read_text())

    def test_what_wiresharks_tools_save_plays_or_is_refused_with_the_remedy(self):
        saved, new = self.folder / "saved", self.folder / "new"
        for form in ("nsecpcap", "modpcap", "pcapng"):
            self.wireshark("editcap", "-F", form, VERSION_1, saved)
            self.expect_recording_of(saved, CONVERSATION, sides=[SERVER])
        self.wireshark("editcap", "-F", "nsecpcap", "-t", "1000", VERSION_1, saved)
        self.wireshark("mergecap", "-I", "none", "-w", new, VERSION_1, saved)
        for number in "12":
            self.expect_recording_of(new, CONVERSATION, "--connection", number, "--pace", sides=[SERVER])

        self.wireshark("mergecap", "-w", saved, VERSION_1, self.file("other", pcap([(bytes(60), 60)], ETHERNET)))
        for path, cause in ((saved, "foreign packet"), (self.file("gz", gzip.compress(new.read_bytes())), "gzip")):
            done = run(YONDER, "replay", path, "--listen", "0")
            self.expect_failure(done, 1, cause)
            remedy = shlex.split(done.stderr.split("with: ")[1])
            self.wireshark(*({"FILE": path, "NEW": self.folder / "mended"}.get(word, word) for word in remedy))
            self.expect_recording_of(self.folder / "mended", CONVERSATION, sides=[SERVER])

    def test_pcapng_may_have_sections_of_either_byte_order_and_every_kind_of_packet_block(self):
        content = b""
        for index, (data, size) in enumerate(packets_of(VERSION_1.read_bytes())):
            order = "<>"[index % 2]
            block = [(6, "5I", 2, 0, 0, size, size), (3, "I", size), (2, "HH4I", 2, 0, 0, 0, size, size)][index % 3]
            content += pcapng_section([RAW_IP, ETHERNET, 229], order) + pcapng_block(0xBAD, "I", 0, order=order)
            content += pcapng_block(*block, data=data, order=order)
        self.expect_recording_of(self.file("sections", content), CONVERSATION)
        for block, cause in [
            (pcapng_block(6, "5I", 1, 0, 0, 0, 0), "its interface has not been described"),
            (pcapng_block(6, "5I", 0, 0, 0, 9, 9), "a block is shorter than its contents"),
            (pcapng_block(6, "5I", 0, 0, 0, 0, 0)[:-1] + b"!", "a block's two lengths differ"),
            (struct.pack("<III", 6, 1 << 31, 0), "a block claims a length"),
        ]:
            self.expect_refusal(self.file("bad", pcapng_section([RAW_IP]) + block), f"it is damaged: {cause}")

    def test_runs_with_the_same_numbers_and_ports_play_unless_they_are_interleaved(self):
        packets = list(packets_of(VERSION_1.read_bytes()))
        for first, talk in ((packets, CONVERSATION), (packets[:6], CONVERSATION[:4])):
            path = self.file("joined", pcap(first + packets))
            self.assertIn("has 2 connections", self.expect_recording_of(path, talk, sides=[SERVER]))
            self.expect_recording_of(path, CONVERSATION, "--connection", "2")
        twice = [packet for packet in packets for _ in range(2)]
        self.expect_refusal(self.file("mixed", pcap(twice)), "packet 6, .* are interleaved; .* mergecap -a")


if __name__ == "__main__":
    main()

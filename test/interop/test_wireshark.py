"""tshark as the judge of the captures in RPCRDMA_TEST_CAPTURES."""

import collections
import json
import os
import pathlib
import struct
import unittest
from xml.etree import ElementTree

from programs import BUILD, run

CAPTURES = pathlib.Path(os.environ["RPCRDMA_TEST_CAPTURES"])
PREFERENCES = [
    "tcp.try_heuristic_first:TRUE",
    "tcp.reassemble_out_of_order:TRUE",
    "rpc.dissect_unknown_programs:TRUE",
]


def tshark(name, *arguments):
    options = [word for preference in PREFERENCES for word in ("-o", preference)]
    return run("tshark", "-2", "-n", "-r", CAPTURES / name, *options, *arguments)


def packets(name, only):
    return ElementTree.fromstring(tshark(name, "-Y", only, "-T", "pdml", "-o", "iwarp_ddp_rdmap.reassemble_iwarp_rdma_send:FALSE"))


def fields(element, *names):
    return [field for field in element.iter("field") if field.get("name") in names]


def numbers(element, name):
    return [int(field.get("show"), 0) for field in fields(element, name)]


def contents(element):
    """The position and size of the bytes of each file's data or link's text."""
    return [
        (int(field.get("pos")), int(field.get("size")))
        for field in fields(element, "nfs.data", "nfs.symlink.linktext")
        if "contents:" in field.get("showname")
    ]


def streams(name):
    """The bytes of each direction of each TCP connection."""
    found = collections.defaultdict(bytearray)
    columns = ["-e", "tcp.stream", "-e", "tcp.srcport", "-e", "tcp.seq", "-e", "tcp.payload"]
    for line in tshark(name, "-Y", "tcp.len > 0", "-T", "fields", *columns).splitlines():
        stream, port, sequence, digits = line.split("\t")
        data, payload, at = found[int(stream), int(port)], bytes.fromhex(digits), int(sequence) - 1
        data.extend(bytes(max(0, at - len(data))))
        data[at:at + len(payload)] = payload
    return found


def sends(name):
    for data in streams(name).values():
        at = 20 + struct.unpack_from(">H", data, 18)[0]
        while at < len(data):
            length, ddp, rdmap = struct.unpack_from(">HBB", data, at)
            if ddp == 0x41 and rdmap in (0x43, 0x44):
                yield data[at + 20:at + 2 + length]
            at += (length + 5) // 4 * 4 + 4


def records(name):
    for (stream, _), data in streams(name).items():
        at = 0
        while at < len(data):
            size = struct.unpack_from(">I", data, at)[0] - 0x80000000
            yield stream, data[at + 4:at + 4 + size]
            at += 4 + size


def ours(kind, messages):
    lines = "".join(f"{kind} {message.hex()}\n" for message in messages)
    return [json.loads(line) for line in run(BUILD / "test/interop/dissect", input=lines).splitlines()]


def headers(name):
    """Each transport header, in the form that our dissector prints."""
    found = []
    for proto in packets(name, "rpcordma").iter("proto"):
        if proto.get("name") == "rpcordma" and fields(proto, "rpcordma.msg_type"):
            def each(field):
                return numbers(proto, f"rpcordma.{field}")
            found.append({
                "xid": each("xid")[0], "version": each("version")[0],
                "credit": each("flow_control")[0], "procedure": each("msg_type")[0],
                "positions": each("position"), "counts": each("segment_count"),
                "segments": [list(s) for s in zip(each("rdma_handle"), each("rdma_length"), each("rdma_offset"))],
            })
    return found


def lengths(header):
    return [segment[1] for segment in header["segments"]]


class TransportHeaders(unittest.TestCase):
    def agree(self, name):
        theirs = headers(name)
        self.assertCountEqual(ours("header", sends(name)), theirs)
        return theirs

    def test_we_decode_linux_as_tshark_does(self):
        seen = self.agree("linux-rdma.pcap")
        self.assertGreater(len(seen), 500)
        self.assertTrue(any(header["positions"] for header in seen))
        self.assertTrue(any(header["procedure"] == 1 for header in seen))
        self.assertTrue(any(count > 1 for header in seen for count in header["counts"]))

    def test_an_echo_and_an_error_have_the_fields_that_we_meant(self):
        call, reply, too_big, error = self.agree("ours-ping.pcap")
        self.assertEqual((call["version"], call["procedure"], call["credit"]), (1, 0, 24 + 1))  # one is for a probe
        self.assertEqual((call["positions"], call["counts"], lengths(call)), ([56], [1], [70_001, 70_001]))
        self.assertEqual((reply["xid"], reply["procedure"], reply["credit"]), (call["xid"], 0, 20))
        self.assertEqual((reply["positions"], reply["segments"]), ([], call["segments"][1:]))
        self.assertEqual((error["xid"], error["procedure"]), (too_big["xid"], 4))

        everything = packets("ours-ping.pcap", "iwarp_mpa")
        self.assertEqual(numbers(everything, "rpcordma.errcode"), [2])
        self.assertEqual(numbers(everything, "iwarp_mpa.rev"), [2] * 4)
        self.assertEqual(numbers(everything, "iwarp_rdma.srcstag"), [call["segments"][0][0]])
        self.assertEqual(numbers(everything, "iwarp_rdma.inval_stag"), [call["segments"][1][0]])

    def test_a_long_call_and_its_long_reply(self):
        *_, call, reply = self.agree("ours-long.pcap")
        self.assertEqual((call["procedure"], call["positions"], lengths(call)[0]), (1, [0], 100_072))
        self.assertEqual((reply["procedure"], reply["counts"], lengths(reply)), (1, [1], [100_052]))

    def test_nfs_is_put_together_from_our_chunks(self):
        self.agree("ours-nfs.pcap")
        for only in "nfs.procedure_v3 == 7 && rpc.msgtyp == 0", "nfs.procedure_v3 == 6 && rpc.msgtyp == 1":
            self.assertEqual([size for _, size in contents(packets("ours-nfs.pcap", only))], [100_001])

    def test_every_crc_is_right(self):
        for name in "ours-ping.pcap", "ours-long.pcap", "ours-nfs.pcap":
            details = tshark(name, "-O", "iwarp_mpa")
            self.assertGreater(details.count("Good CRC32"), 5)
            self.assertNotIn("Bad CRC32", details)


def compounds(name):
    """By connection, XID and type: where tshark has each operation and each eligible item."""
    found = {}
    for packet in packets(name, "nfs.procedure_v4 == 1"):
        stream = numbers(packet, "tcp.stream")[0]
        for proto in packet.iter("proto"):
            if proto.get("name") == "rpc" and fields(proto, "rpc.xid"):
                key = stream, numbers(proto, "rpc.xid")[0], numbers(proto, "rpc.msgtyp")[0]
                start = int(fields(proto, "rpc.xid")[0].get("pos"))
            elif proto.get("name") == "nfs" and numbers(proto, "nfs.procedure_v4") == [1]:
                operations = [f for top in proto for f in top if f.get("name") == "nfs.opcode"]
                items = [
                    [position - start, size]
                    for operation in operations if operation.get("show") in ("6", "25", "27", "38")
                    for position, size in contents(operation)
                ]
                found[key] = {
                    "operations": [int(f.get("pos")) - start for f in operations],
                    "items": items,
                    "numbers": [int(f.get("show")) for f in operations],
                    "minor": numbers(proto, "nfs.minorversion"),
                }
    return found


class Nfs4Walker(unittest.TestCase):
    def test_it_agrees_with_tshark_on_what_linux_sends(self):
        theirs = compounds("linux-nfs4.pcap")
        messages = {(stream, *struct.unpack_from(">II", record)): record for stream, record in records("linux-nfs4.pcap")}
        for (key, expected), walked in zip(theirs.items(), ours("nfs4", [messages[key] for key in theirs]), strict=True):
            self.assertEqual(walked, {"whole": True, "cuts_accepted": 0, "operations": expected["operations"],
                                      "items": expected["items"]}, expected["numbers"])

        self.assertEqual({minor for each in theirs.values() for minor in each["minor"]}, {0, 1, 2})
        seen = {number for each in theirs.values() for number in each["numbers"]}
        with_items = {(key[2], number) for key, each in theirs.items() if each["items"] for number in each["numbers"]}
        self.assertLessEqual({(0, 6), (0, 38), (1, 25), (1, 27)}, with_items)
        self.assertGreaterEqual(len(seen), 40, sorted(seen))

    def test_it_agrees_with_tshark_on_the_cases_built_from_the_rfcs(self):
        cases = json.loads(run(BUILD / "test/interop/dissect", input="cases -"))
        messages = [bytes(case[kind]) for case in cases for kind in ("call", "reply")]
        dump = "".join(
            f"{'IO'[i % 2]} 0 {(struct.pack('>I', 0x80000000 + len(message)) + message).hex(' ')}\n"
            for i, message in enumerate(messages)
        )
        run("text2pcap", "-D", "-T", "700,2049", "-", CAPTURES / "built.pcap", input=dump)
        theirs = compounds("built.pcap")
        differing = collections.Counter(
            cases[i // 2]["operation"]
            for i, walked in enumerate(ours("nfs4", messages))
            if walked["operations"] != theirs[0, i // 2, i % 2]["operations"]
        )
        # Where tshark 4.0 departs from the RFCs: it lacks GET_DIR_DELEGATION, SET_SSV and
        # WANT_DELEGATION, three of OPEN's arms and the bodies of two errors, and it misreads
        # SP4_SSV's results and WRITE_SAME.
        self.assertEqual(differing - collections.Counter({18: 3, 42: 1, 46: 4, 47: 1, 50: 1, 54: 2, 56: 6, 70: 1}), {})
        self.assertGreater(len(messages), 190)

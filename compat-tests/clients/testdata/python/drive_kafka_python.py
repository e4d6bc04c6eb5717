import re
from functools import cached_property
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource

import driver

POLL_MILLISECONDS = 100


def check(outcome):
    """Raises an error that the admin client has returned as a class, or named in a text."""
    if outcome not in ("OK", errors.NoError):
        raise getattr(errors, re.search(r"\w+Error", str(outcome))[0])(outcome)


class KafkaPython:
    failure = errors.KafkaError

    def __init__(self, broker):
        self.broker = broker

    @staticmethod
    def code_of(error):
        return getattr(error, "errno", 0)

    @cached_property
    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.broker)

    def member(self, topic, group, _protocol, staying):
        consumer = KafkaConsumer(topic, bootstrap_servers=self.broker, group_id=group, auto_offset_reset="earliest")
        while staying():
            for messages in consumer.poll(POLL_MILLISECONDS).values():
                for message in messages:
                    print(message.partition, message.offset)
        consumer.close()

    def produce(self, r):
        producer = KafkaProducer(bootstrap_servers=self.broker, compression_type=None if r.codec == "none" else r.codec)
        acknowledgements = [
            producer.send(r.topic, value, key, headers, timestamp_ms=timestamp)
            for timestamp, key, value, headers in driver.records_of(r)
        ]
        for acknowledgement in acknowledgements:
            acknowledgement.get()
        producer.close()

    def consume(self, r):
        consumer = KafkaConsumer(r.topic, bootstrap_servers=self.broker, auto_offset_reset="earliest")
        records = [driver.record(m.offset, m.timestamp, m.key, m.value, m.headers) for m in islice(consumer, r.count)]
        consumer.close()
        return {"records": records}

    def list_brokers(self, _):
        return {"names": [f"{node['host']}:{node['port']}" for node in self.admin.describe_cluster()["brokers"]]}

    def list_topics(self, _):
        return {"names": self.admin.list_topics()}

    def create_topic(self, r):
        self.admin.create_topics({r.topic: {"num_partitions": r.count, "configs": {r.config: r.value}}})

    def describe_topic(self, r):
        return {"leaders": [p["leader_id"] for p in self.admin.describe_topics([r.topic])[0]["partitions"]]}

    def add_partitions(self, r):
        self.admin.create_partitions({r.topic: r.count})

    def describe_config(self, r):
        described = self.admin.describe_configs([ConfigResource("topic", r.topic)], config_filter="all")
        return {"value": described["topic"][r.topic][r.config]["value"]}

    def alter_config(self, r):
        check(self.admin.alter_configs([ConfigResource("topic", r.topic, {r.config: r.value})])["topic"][r.topic])

    def delete_records(self, r):
        self.admin.delete_records({TopicPartition(r.topic, 0): r.offset})

    def delete_topic(self, r):
        self.admin.delete_topics([r.topic])

    def list_groups(self, _):
        return {"names": [group["group_id"] for group in self.admin.list_groups()]}

    def describe_group(self, r):
        group = self.admin.describe_groups([r.group])[r.group]
        shares = [[p for topic in m["member_assignment"]["assigned_partitions"] for p in topic["partitions"]] for m in group["members"]]
        return {"state": group["group_state"], "shares": shares}

    def list_offsets(self, r):
        return {"offsets": {p.partition: commit.offset for p, commit in self.admin.list_group_offsets(r.group)[r.group].items()}}

    def alter_offset(self, r):
        first = TopicPartition(r.topic, 0)
        check(self.admin.alter_group_offsets(r.group, {first: OffsetAndMetadata(r.offset, "", -1)})[first])

    def delete_offset(self, r):
        first = TopicPartition(r.topic, 0)
        check(self.admin.delete_group_offsets(r.group, [first])[first])

    def delete_group(self, r):
        check(self.admin.delete_groups([r.group])[r.group])


driver.main(KafkaPython)

from functools import cached_property

from confluent_kafka import (
    OFFSET_BEGINNING, Consumer, ConsumerGroupTopicPartitions, KafkaException, Producer, TopicCollection, TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic, ResourceType,
)

import driver

POLL_SECONDS = 0.1


def only(futures):
    (future,) = futures.values()
    return future.result()


class ConfluentKafka:
    failure = KafkaException

    def __init__(self, broker):
        self.config = {"bootstrap.servers": broker}

    @staticmethod
    def code_of(error):
        return error.args[0].code()

    @cached_property
    def admin(self):
        return AdminClient(self.config)

    def member(self, topic, group, protocol, staying):
        consumer = Consumer(self.config | {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"})
        consumer.subscribe([topic])
        while staying():
            if (message := consumer.poll(POLL_SECONDS)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            print(message.partition(), message.offset())
        consumer.close()

    def produce(self, r):
        producer = Producer(self.config | {"compression.type": r.codec})
        errors = []
        for timestamp, key, value, headers in driver.records_of(r):
            producer.produce(r.topic, value, key, timestamp=timestamp, headers=headers, on_delivery=lambda error, _: errors.append(error))
        producer.flush()
        for error in filter(None, errors):
            raise KafkaException(error)

    def consume(self, r):
        consumer = Consumer(self.config | {"group.id": "confluent-kafka"})  # it demands one
        consumer.assign([TopicPartition(r.topic, 0, OFFSET_BEGINNING)])
        records = []
        for m in consumer.consume(r.count):
            if m.error():
                raise KafkaException(m.error())
            records.append(driver.record(m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers()))
        consumer.close()
        return {"records": records}

    def list_brokers(self, _):
        return {"names": [f"{node.host}:{node.port}" for node in self.admin.describe_cluster().result().nodes]}

    def list_topics(self, _):
        return {"names": list(self.admin.list_topics().topics)}

    def create_topic(self, r):
        only(self.admin.create_topics([NewTopic(r.topic, r.count, config={r.config: r.value})]))

    def describe_topic(self, r):
        return {"leaders": [p.leader.id for p in only(self.admin.describe_topics(TopicCollection([r.topic]))).partitions]}

    def add_partitions(self, r):
        only(self.admin.create_partitions([NewPartitions(r.topic, r.count)]))

    def describe_config(self, r):
        return {"value": only(self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, r.topic)]))[r.config].value}

    def alter_config(self, r):
        change = ConfigEntry(r.config, r.value, incremental_operation=AlterConfigOpType.SET)
        only(self.admin.incremental_alter_configs([ConfigResource(ResourceType.TOPIC, r.topic, incremental_configs=[change])]))

    def delete_records(self, r):
        only(self.admin.delete_records([TopicPartition(r.topic, 0, r.offset)]))

    def delete_topic(self, r):
        only(self.admin.delete_topics([r.topic]))

    def list_groups(self, _):
        return {"names": [group.group_id for group in self.admin.list_consumer_groups().result().valid]}

    def describe_group(self, r):
        group = only(self.admin.describe_consumer_groups([r.group]))
        return {"state": group.state.name, "shares": [[p.partition for p in m.assignment.topic_partitions] for m in group.members]}

    def list_offsets(self, r):
        commits = only(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(r.group)]))
        return {"offsets": {p.partition: p.offset for p in commits.topic_partitions}}

    def alter_offset(self, r):
        only(self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(r.group, [TopicPartition(r.topic, 0, r.offset)])]))

    def delete_group(self, r):
        only(self.admin.delete_consumer_groups([r.group]))


driver.main(ConfluentKafka)

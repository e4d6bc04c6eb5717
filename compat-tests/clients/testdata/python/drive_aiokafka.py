import asyncio
import functools

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment

import driver

POLL_MILLISECONDS = 100


def blocking(method):
    return functools.wraps(method)(lambda *args, **options: asyncio.run(method(*args, **options)))


def with_admin(method):
    @blocking
    async def call(self, request):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.broker)
        await admin.start()
        try:
            return await method(self, admin, request)
        finally:
            await admin.close()

    return call


def only(response, field):
    """Returns the one result in a response, whose errors the admin client leaves to its caller."""
    (result,) = response.to_object()[field]
    if result["error_code"]:
        raise errors.for_code(result["error_code"])(result)
    return result


class AIOKafka:
    failure = errors.KafkaError

    def __init__(self, broker):
        self.broker = broker

    @staticmethod
    def code_of(error):
        return getattr(error, "errno", 0)

    @blocking
    async def member(self, topic, group, _protocol, staying):
        async with AIOKafkaConsumer(topic, bootstrap_servers=self.broker, group_id=group, auto_offset_reset="earliest") as consumer:
            while staying():
                for messages in (await consumer.getmany(timeout_ms=POLL_MILLISECONDS)).values():
                    for message in messages:
                        print(message.partition, message.offset)

    @blocking
    async def produce(self, r):
        async with AIOKafkaProducer(bootstrap_servers=self.broker, compression_type=None if r.codec == "none" else r.codec) as producer:
            await asyncio.gather(*[
                await producer.send(r.topic, value, key, timestamp_ms=timestamp, headers=headers)
                for timestamp, key, value, headers in driver.records_of(r)
            ])

    @blocking
    async def consume(self, r):
        async with AIOKafkaConsumer(r.topic, bootstrap_servers=self.broker, auto_offset_reset="earliest") as consumer:
            messages = [await consumer.getone() for _ in range(r.count)]
        return {"records": [driver.record(m.offset, m.timestamp, m.key, m.value, m.headers) for m in messages]}

    @with_admin
    async def list_brokers(self, admin, _):
        return {"names": [f"{node['host']}:{node['port']}" for node in (await admin.describe_cluster())["brokers"]]}

    @with_admin
    async def list_topics(self, admin, _):
        return {"names": await admin.list_topics()}

    @with_admin
    async def create_topic(self, admin, r):
        only(await admin.create_topics([NewTopic(r.topic, r.count, 1, topic_configs={r.config: r.value})]), "topic_errors")

    @with_admin
    async def describe_topic(self, admin, r):
        (topic,) = await admin.describe_topics([r.topic])
        return {"leaders": [p["leader"] for p in topic["partitions"]]}

    @with_admin
    async def add_partitions(self, admin, r):
        await admin.create_partitions({r.topic: NewPartitions(r.count)})

    @with_admin
    async def describe_config(self, admin, r):
        (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, r.topic, {r.config: None})])
        (entry,) = only(response, "resources")["config_entries"]
        return {"value": entry["config_value"]}

    @with_admin
    async def alter_config(self, admin, r):
        (response,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, r.topic, {r.config: r.value})])
        only(response, "resources")

    @with_admin
    async def delete_records(self, admin, r):
        await admin.delete_records({TopicPartition(r.topic, 0): RecordsToDelete(r.offset)})

    @with_admin
    async def delete_topic(self, admin, r):
        only(await admin.delete_topics([r.topic]), "topic_error_codes")

    @with_admin
    async def list_groups(self, admin, _):
        return {"names": [group[0] for group in await admin.list_consumer_groups()]}

    @with_admin
    async def describe_group(self, admin, r):
        (response,) = await admin.describe_consumer_groups([r.group])
        group = only(response, "groups")
        assignments = [ConsumerProtocolMemberAssignment.decode(m["member_assignment"]) for m in group["members"]]
        return {"state": group["state"], "shares": [[p.partition for p in assigned.partitions()] for assigned in assignments]}

    @with_admin
    async def list_offsets(self, admin, r):
        return {"offsets": {p.partition: commit.offset for p, commit in (await admin.list_consumer_group_offsets(r.group)).items()}}


driver.main(AIOKafka)

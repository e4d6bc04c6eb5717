// Drives KafkaJS, as driver_test.go describes.
const { once } = require("node:events")
const { createInterface } = require("node:readline")
const { AssignerProtocol, CompressionTypes, ConfigResourceTypes, Kafka } = require("kafkajs")

const [broker, use, ...args] = process.argv.slice(2)
// Its own logger writes to standard output.
const kafka = new Kafka({ brokers: [broker], logCreator: () => ({ log }) => console.error(JSON.stringify(log)) })
const admin = kafka.admin()

const decode = (text) => (text === null ? null : Buffer.from(text, "base64"))
const encode = (bytes) => (bytes === null ? null : bytes.toString("base64"))

function toMessage({ timestamp, key, value, headers = [] }) {
  const byName = {}
  for (const header of headers) {
    byName[header.key] = [...(byName[header.key] ?? []), decode(header.value)]
  }
  return { timestamp, key: decode(key), value: decode(value), headers: byName }
}

function toRecord({ offset, timestamp, key, value, headers }) {
  const listed = Object.entries(headers).flatMap(([name, values]) => [values].flat().map((data) => ({ key: name, value: encode(data) })))
  return { offset: Number(offset), timestamp: Number(timestamp), key: encode(key), value: encode(value), headers: listed.length ? listed : null }
}

async function startConsumer(topic, groupId, eachMessage) {
  const consumer = kafka.consumer({ groupId })
  await consumer.connect()
  await consumer.subscribe({ topics: [topic], fromBeginning: true })
  await consumer.run({ eachMessage })
  return consumer
}

const calls = {
  async produce({ topic, codec, records }) {
    const producer = kafka.producer()
    await producer.connect()
    const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec]
    await producer.send({ topic, compression, messages: records.map(toMessage) })
    await producer.disconnect()
  },
  async consume({ topic, count }) {
    const records = []
    let finish
    const finished = new Promise((resolve) => (finish = resolve))
    // It reads only in a group.
    const consumer = await startConsumer(topic, `kafkajs-${topic}`, async ({ message }) => {
      if (records.push(toRecord(message)) === count) finish()
    })
    await finished
    await consumer.disconnect()
    return { records }
  },

  async listBrokers() {
    return { names: (await admin.describeCluster()).brokers.map(({ host, port }) => `${host}:${port}`) }
  },
  async listTopics() {
    return { names: await admin.listTopics() }
  },
  async createTopic({ topic, count, config, value }) {
    const created = await admin.createTopics({ topics: [{ topic, numPartitions: count, configEntries: [{ name: config, value }] }] })
    return created ? {} : { error: "the topic exists", code: 36 } // it returns false for that code
  },
  async describeTopic({ topic }) {
    return { leaders: (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.map(({ leader }) => leader) }
  },
  async addPartitions({ topic, count }) {
    await admin.createPartitions({ topicPartitions: [{ topic, count }] })
  },
  async describeConfig({ topic, config }) {
    const { resources } = await admin.describeConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: [config] }] })
    return { value: resources[0].configEntries[0].configValue }
  },
  async alterConfig({ topic, config, value }) {
    await admin.alterConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries: [{ name: config, value }] }] })
  },
  async deleteRecords({ topic, offset }) {
    await admin.deleteTopicRecords({ topic, partitions: [{ partition: 0, offset: String(offset) }] })
  },
  async deleteTopic({ topic }) {
    await admin.deleteTopics({ topics: [topic] })
  },

  async listGroups() {
    return { names: (await admin.listGroups()).groups.map(({ groupId }) => groupId) }
  },
  async describeGroup({ group }) {
    const [{ state, members }] = (await admin.describeGroups([group])).groups
    const share = ({ memberAssignment }) => Object.values(AssignerProtocol.MemberAssignment.decode(memberAssignment).assignment).flat()
    return { state, shares: members.map(share) }
  },
  async listOffsets({ group, topic }) {
    const [{ partitions }] = await admin.fetchOffsets({ groupId: group, topics: [topic] })
    return { offsets: Object.fromEntries(partitions.map(({ partition, offset }) => [partition, Number(offset)])) }
  },
  async alterOffset({ group, topic, offset }) {
    await admin.setOffsets({ groupId: group, topic, partitions: [{ partition: 0, offset: String(offset) }] })
  },
  async deleteGroup({ group }) {
    await admin.deleteGroups([group])
  },
}

function codeOf(error) {
  const inner = error.cause ?? error.errors?.[0] ?? error.groups?.[0]?.error
  return Number.isInteger(error.code) ? error.code : inner && codeOf(inner)
}

async function answerCalls() {
  await admin.connect()
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line)
    const answer = await calls[request.call](request).catch((error) => ({ error: error.stack, code: codeOf(error) }))
    console.log(JSON.stringify(answer ?? {}))
  }
  await admin.disconnect()
}

async function member(topic, group) {
  const inputEnded = once(process.stdin.resume(), "end")
  const consumer = await startConsumer(topic, group, async ({ partition, message }) => console.log(`${partition} ${message.offset}`))
  await inputEnded
  await consumer.disconnect()
  process.exit() // reconnecting can leave KafkaJS with a socket and timers that it has lost track of
}

const uses = { calls: answerCalls, member }
uses[use](...args)

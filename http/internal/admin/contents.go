package admin

import (
	"context"
	"encoding/hex"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/core"
)

const (
	partitionsPerPage = 50
	parallelLookUps   = 16
)

// statEach describes count partitions concurrently. It calls found only for those whose owner responds in time.
func statEach(c call, count int, partition func(int) (path string, index int32), found func(int, core.StreamInfo)) {
	ctx, cancel := context.WithTimeout(c.Context(), callTimeout/2)
	defer cancel()
	var lookUps errgroup.Group
	lookUps.SetLimit(parallelLookUps)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		lookUps.Go(func() error {
			path, index := partition(i)
			t, err := c.config.service().Open(ctx, c.who, auth.Describe, path)
			if err != nil {
				return err
			}
			p, err := t.Partition(index)
			if err != nil {
				return err
			}
			info, err := p.StatAnywhere(ctx)
			if err == nil {
				found(i, info)
			}
			return err
		})
	}
	_ = lookUps.Wait() // a partial result is still worth showing
}

func describeContents(c call) (body adminapi.Contents, _ error) {
	t, err := c.topic(c.PathValue("name"))
	if err != nil {
		return body, err
	}
	from, err := c.number("from", 0, 0, t.Partitions-1)
	if err != nil {
		return body, err
	}
	body = adminapi.Contents{
		ID: hex.EncodeToString(t.ID[:]), Name: t.Path, KafkaTopic: t.KafkaName(), PartitionCount: t.Partitions, Configs: []adminapi.Config{},
	}
	view := c.broker.Configs().OfTopic(t.Configs)
	for _, name := range view.Names() {
		_, ignored := config.IgnoredTopicConfigs[name]
		if _, own := t.Configs[name]; (own || !ignored) && c.who.May(auth.DescribeConfigs, auth.Topic(t.Name)) {
			body.Configs = append(body.Configs, adminapi.Config{Name: name, Value: view.Text(name), Own: own})
		}
	}
	page := t.Streams[from:min(from+partitionsPerPage, t.Partitions)]
	sizes, _ := c.broker.Sizes(c.Context(), c.who, page) // left out if the caller may not describe the cluster
	for i, id := range page {
		extent := adminapi.Extent{Partition: int32(from + i)}
		if owner, served := c.membership.OwnerOfStream(id); served {
			extent.NodeID = &owner.ID
		}
		if size, known := sizes[id]; known {
			extent.Bytes, extent.BytesMayLag = &size, extent.NodeID == nil || *extent.NodeID != c.membership.ID()
		}
		body.Partitions = append(body.Partitions, extent)
	}
	statEach(c, len(page), func(i int) (string, int32) { return t.Path, int32(from + i) }, func(i int, info core.StreamInfo) {
		p := &body.Partitions[i]
		p.StartSeq, p.NextSeq, p.Closed = &info.Start, &info.End, info.Closed
	})
	return body, nil
}

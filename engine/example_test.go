package engine_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/meta"
)

// The engine needs a store and a catalog, and no server.
func Example() {
	folder, err := os.MkdirTemp("", "pico")
	check(err)
	defer os.RemoveAll(folder)

	ctx := context.Background()
	store, err := objstore.Open(ctx, filepath.Join(folder, "objects")) // or s3://bucket/prefix
	check(err)
	db, err := meta.Open(ctx, "sqlite:"+filepath.Join(folder, "meta.db"))
	check(err)
	defer db.Close()
	e, err := engine.Open(ctx, engine.Config{Store: store, Catalog: db.Catalog()})
	check(err)

	stream, err := e.CreateStream(ctx)
	check(err)
	now := time.Now().UnixMilli()
	receipt, err := e.Append(ctx, stream, engine.Append{Batch: engine.NewBatch(
		engine.Record{Timestamp: now, Key: []byte("order-1"), Value: []byte("placed")},
		engine.Record{Timestamp: now, Key: []byte("order-1"), Value: []byte("paid")},
	)})
	check(err)
	fmt.Println("durable up to offset", receipt.Next)

	page, err := e.Read(ctx, stream, engine.Read{From: 0, MaxBytes: 1 << 20, AtLeastOne: true})
	check(err)
	for record, err := range page.Records(0) {
		check(err)
		fmt.Printf("%d %s %s\n", record.Offset, record.Key, record.Value)
	}
	check(e.Close(ctx))
	// Output:
	// durable up to offset 2
	// 0 order-1 placed
	// 1 order-1 paid
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

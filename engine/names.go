package engine

import (
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
)

// The arguments and results of the engine's calls. Each is documented where it is declared.
//
//nolint:revive // an alias is documented with the type that it names
type (
	Aborted        = catalog.Aborted
	CheckConfig    = repair.CheckConfig
	CheckSummary   = repair.CheckSummary
	Compaction     = catalog.Compaction
	Config         = core.Config
	Fault          = repair.Fault
	Found          = core.Found
	Header         = core.Header
	Loss           = repair.Loss
	LossKind       = repair.LossKind
	LostLogError   = core.LostLogError
	Page           = core.Page
	Policy         = catalog.Policy
	Read           = core.Read
	Receipt        = core.Receipt
	Record         = core.Record
	RestoreConfig  = repair.RestoreConfig
	RestoreStep    = repair.RestoreStep
	RestoreSummary = repair.RestoreSummary
	Stats          = core.Stats
	Store          = storage.Store
	StoreInfo      = storage.StoreInfo
	StoredObject   = storage.StoredObject
	StreamID       = catalog.StreamID
	StreamInfo     = core.StreamInfo
	Write          = core.Write
	Writer         = core.Writer
)

// The limits of an append, and what [Restore] reports.
const (
	LossAborted   = repair.LossAborted
	LossLog       = repair.LossLog
	LossPartial   = repair.LossPartial
	LossGone      = repair.LossGone
	MaxBatchBytes = core.MaxBatchBytes
	MaxLabelBytes = core.MaxLabelBytes
)

// The errors, to match with [errors.Is]. Package core says what a caller must do after each.
var (
	ErrClosed         = core.ErrClosed
	ErrDamaged        = core.ErrDamaged
	ErrFenced         = core.ErrFenced
	ErrForeignCatalog = core.ErrForeignCatalog
	ErrInUse          = repair.ErrInUse
	ErrInvalid        = core.ErrInvalid
	ErrLocked         = core.ErrLocked
	ErrMismatch       = core.ErrMismatch
	ErrNotFound       = core.ErrNotFound
	ErrNotOwner       = core.ErrNotOwner
	ErrOldCatalog     = core.ErrOldCatalog
	ErrOrder          = core.ErrOrder
	ErrOutOfRange     = core.ErrOutOfRange
	ErrSequence       = core.ErrSequence
	ErrStaleProducer  = core.ErrStaleProducer
	ErrTransaction    = core.ErrTransaction
	ErrUnavailable    = core.ErrUnavailable
	ErrUnknownOutcome = core.ErrUnknownOutcome
)

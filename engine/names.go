package engine

import (
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storage"
)

// The arguments and results of the engine's calls. Each is documented where it is declared.
type (
	Aborted        = core.Aborted
	CheckConfig    = core.CheckConfig
	CheckSummary   = core.CheckSummary
	Compaction     = core.Compaction
	Config         = core.Config
	Fault          = core.Fault
	Found          = core.Found
	Header         = core.Header
	Loss           = core.Loss
	LossKind       = core.LossKind
	LostLogError   = core.LostLogError
	Page           = core.Page
	Policy         = core.Policy
	Read           = core.Read
	Receipt        = core.Receipt
	Record         = core.Record
	RestoreConfig  = core.RestoreConfig
	RestoreSummary = core.RestoreSummary
	Stats          = core.Stats
	Store          = storage.Store
	StoreInfo      = storage.StoreInfo
	StoredObject   = storage.StoredObject
	StreamID       = core.StreamID
	StreamInfo     = core.StreamInfo
	Write          = core.Write
	Writer         = core.Writer
)

// The limits of an append, and what [Restore] reports.
const (
	AsidePrefix   = core.AsidePrefix
	LossAborted   = core.LossAborted
	LossDetached  = core.LossDetached
	LossGone      = core.LossGone
	LossLog       = core.LossLog
	LossUnknown   = core.LossUnknown
	MaxBatchBytes = core.MaxBatchBytes
	MaxLabelBytes = core.MaxLabelBytes
)

// The errors, to match with [errors.Is]. Package core says what a caller must do after each.
var (
	ErrClosed         = core.ErrClosed
	ErrDamaged        = core.ErrDamaged
	ErrFenced         = core.ErrFenced
	ErrForeignCatalog = core.ErrForeignCatalog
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

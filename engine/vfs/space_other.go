//go:build !linux && !darwin

package vfs

import "errors"

func (dir) Space() (Space, error) { return Space{}, errors.ErrUnsupported }

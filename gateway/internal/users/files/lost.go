package files

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"mmgate/gateway/internal/users/store"
)

// This file keeps a config that has lost a source from dropping that source's users.

// LostSources counts, by source, the users whom the reading would drop because their
// source is no longer named. oldFiles are the files that were named before.
func (r *Reading) LostSources(oldFiles []string, fileOnly iter.Seq[*store.User]) map[string]int {
	lost := map[string]int{}
	for u := range fileOnly {
		_, stays := r.bySecret[u.Secret]
		if stays || slices.Contains(r.sources.Files, u.Source) {
			continue
		}
		if slices.Contains(oldFiles, u.Source) || len(r.sources.Inline) == 0 {
			lost[u.Source]++
		}
	}
	// Deleting the config's last user removes a user, like deleting any other.
	maps.DeleteFunc(lost, func(source string, users int) bool { return users == 1 && !slices.Contains(oldFiles, source) })
	return lost
}

// LossError explains a result of LostSources to the operator. It is nil if nothing is lost.
func LossError(lost map[string]int) error {
	if len(lost) == 0 {
		return nil
	}
	sources := slices.Sorted(maps.Keys(lost))
	var counts []string
	for _, source := range sources {
		counts = append(counts, fmt.Sprintf("%d from %s", lost[source], source))
	}
	return fmt.Errorf("the config no longer has a source of users, who would be dropped: %s; "+
		"put it back, or move them into the store with `mmgate user adopt`; if they are meant to go, run `mmgate user adopt --discard %s`",
		strings.Join(counts, ", "), strings.Join(sources, " "))
}

// Check is Read, and also fails if a gateway with the store at path would refuse
// the sources. A store that is missing or cannot be read is passed over.
func (s Sources) Check(ctx context.Context, path string) (users int, warnings []string, err error) {
	r := Load(ctx, s, noUsers)
	if err := r.Err(); err != nil {
		return len(r.Users), r.warnings, err
	}
	listed, note, err := store.FileOnly(ctx, path, s.Files, GoodFilesNote)
	if err != nil {
		return len(r.Users), r.warnings, nil //nolint:nilerr // the start reports it
	}
	var oldFiles []string
	_ = json.Unmarshal([]byte(note), &oldFiles) // a store may have no note
	return len(r.Users), r.warnings, LossError(r.LostSources(oldFiles, slices.Values(listed)))
}

#pragma once

#include "support/view.hpp"

// The input and output stages of the stem network. `models/stems/` defines them in PyTorch.

namespace uwsep {

/// Computes the planes of `compute_features` for `power`, (frames, cells), into `features`,
/// (frames, cells, 4 or 8). The cell count must be a multiple of 16.
void compute_stem_features(View<const float, 2> power, bool has_quantile_floor,
                           View<float, 3> features);

/// Computes `masks`, (stems, frames, cells), as the softmax of `StemNetwork.compute_logits`.
/// `outputs` is that of the mask head, (rows, cells / 2, 5 * stems), and `prominence` is (frames,
/// cells).
void compute_stem_masks(View<const float, 3> outputs, View<const float, 2> prominence,
                        View<float, 3> masks);

}  // namespace uwsep

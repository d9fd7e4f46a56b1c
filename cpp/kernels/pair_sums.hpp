#pragma once

#include "support/view.hpp"

namespace uwsep {

/// Computes, in double precision, the sums from which every metric of an estimate e against its
/// reference r is derived. Both are (pairs, samples). Each row of `sums` receives the sums of rr,
/// ee, re, |r||e|, (e - r)^2 and (e - ar)^2 for the least-squares gain a, and then rr, ee and re
/// with the means subtracted.
template <class T>
void compute_pair_sums(View<const T, 2> references, View<const T, 2> estimates,
                       View<double, 2> sums);

}  // namespace uwsep

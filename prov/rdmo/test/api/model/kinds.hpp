// SPDX-License-Identifier: BSD-2-Clause
// The operations that the model test draws from.
//
// To add one, derive from Operation: post() makes the call, and apply() gives its meaning. Write a function
// that draws one and hands it to Burst::add, and list that here. Its extents and records are all that the
// watcher, the judge and the search for races need to know of it.
#pragma once

#include "model/burst.hpp"

namespace rdmo::test::model {

// messages.cpp
void draw_pooled_send(Burst& burst);
void draw_placed_send(Burst& burst);
// rma.cpp
void draw_write(Burst& burst);
void draw_read(Burst& burst);
void draw_scatter(Burst& burst);
void draw_gather(Burst& burst);
// atomics.cpp
void draw_word_atomic(Burst& burst);
void draw_accumulate(Burst& burst);
void draw_ticket(Burst& burst);
// appends.cpp
void draw_append(Burst& burst);
void draw_batch(Burst& burst);
void draw_pointer_append(Burst& burst);
void draw_flush(Burst& burst);
// log_calls.cpp
void draw_log_calls(Burst& burst);
// signals.cpp
void draw_signalled_write(Burst& burst);
void draw_signalled_append(Burst& burst);
// chains.cpp
void draw_chain(Burst& burst);

// A kind that is listed twice is twice as likely.
inline constexpr std::array kKinds{draw_pooled_send,
                                   draw_placed_send,
                                   draw_write,
                                   draw_write,
                                   draw_read,
                                   draw_scatter,
                                   draw_gather,
                                   draw_word_atomic,
                                   draw_accumulate,
                                   draw_ticket,
                                   draw_append,
                                   draw_append,
                                   draw_batch,
                                   draw_pointer_append,
                                   draw_flush,
                                   draw_signalled_write,
                                   draw_signalled_append,
                                   draw_log_calls,
                                   draw_log_calls,
                                   draw_chain,
                                   draw_chain};

}  // namespace rdmo::test::model

// Down the stack, and through values.
#include "json/closer.hpp"

namespace constrain {
namespace {

// The cheapest word is sought among so many of the shortest.
constexpr size_t kWordsCompared = 8;
// A string that needs more characters than this is counted without being written.
constexpr int64_t kLongestCountedString = 1024;

}  // namespace

void Closer::add_ending(Piece& piece, const State& state, const State& actual) {
  actual_ = &actual;
  if (state.finished()) return;
  if (!state.frame->parent)
    return add_value(piece, state.frame->threads[0].node, state.frame->room);
  add_ending(piece, state, cheapest(state.frame->threads, [&](const Thread& thread) {
               Piece trial;
               add_ending(trial, state, thread);
               return counter.count(trial);
             }));
}

void Closer::add_ending(Piece& piece, const State& state, const Thread& thread) {
  const Frame& frame = *state.frame;
  if (state.phase == Phase::kAfter) return add_closing(piece, frame, thread, Place::kAfterMember);
  // A set that is below its minimum takes even the item that is due from its pool.
  const Shape& shape = tables_.shapes[thread.shape];
  if (state.phase == Phase::kOpened || (shape.pool && frame.count <= shape.minimum)) {
    return add_closing(piece, frame, thread, Place::kBeforeMember);
  }
  if (state.phase == Phase::kColon) counter.add(piece, ":");
  add_value(piece, thread.node, frame.room);
  add_closing(piece, frame, thread, Place::kInMember);
}

void Closer::add_closing(Piece& piece, const Frame& frame, const Thread& thread, Place place) {
  if (frame.is_object) add_members(piece, frame, thread, place);
  if (!frame.is_object) add_items(piece, frame, thread, place);
  if (!frame.parent->parent) return;
  const Closing& below = closing_after(frame.parent, thread.shape);
  if (piece.is_written_out)
    return add_closing(piece, *frame.parent, *below.thread, Place::kInMember);
  counter.add(piece, below.piece);
}

const Closer::Closing& Closer::closing_after(const std::shared_ptr<const Frame>& frame,
                                             int32_t shape) {
  const bool has_choice = frame->threads.size() > 1;
  Closing& best = closings_[{frame.get(), has_choice ? shape : 0}];
  if (best.frame) return best;
  best.frame = frame;
  int64_t least = kUnbounded;
  for (const Thread& thread : frame->threads) {
    const std::vector<int32_t>& wanted = tables_.nodes[thread.node].shapes;
    if (has_choice && !std::binary_search(wanted.begin(), wanted.end(), shape)) continue;
    Piece piece;
    add_closing(piece, *frame, thread, Place::kInMember);
    const int64_t tokens = has_choice ? counter.count(piece) : 0;
    if (!best.thread || tokens < least)
      best.thread = &thread, best.piece = std::move(piece), least = tokens;
  }
  return best;
}

void Closer::add_value(Piece& piece, int32_t node, int32_t room) {
  const Tables::Choice choice = tables_.cheapest(node, room);
  if (choice.shape < 0) return counter.skip(piece, kUnbounded);
  const Piece& text = tables_.shapes[choice.shape].price(choice.room).text;
  if (text.is_whole || !piece.is_written_out) return counter.add(piece, text);
  if (choice.tokens > times(piece.most_bytes, stepper_.speller.most_overcount()))
    counter.skip(piece, kUnbounded);
  if (!piece.has_failed()) add_shape(piece, choice.shape, choice.room);
}

void Closer::add_shape(Piece& piece, int32_t number, int32_t room) {
  const Shape& shape = tables_.shapes[number];
  if (!shape.is_container()) return add_scalar(piece, shape);
  counter.add(piece, shape.kind == Kind::kObject ? "{" : "[");
  if (!shape.witness.empty()) return counter.add(piece, std::string_view(shape.witness).substr(1));
  if (shape.required == 0 && shape.minimum == 0)
    return counter.add(piece, shape.kind == Kind::kObject ? "}" : "]");
  const State state = stepper_.opened(number, room);
  add_closing(piece, *state.frame, state.frame->threads[0], Place::kBeforeMember);
}

void Closer::add_scalar(Piece& piece, const Shape& shape) {
  if (shape.kind < Kind::kNumber) return counter.add(piece, shape.keyword());
  const std::string_view quote = tables_.quoted && shape.kind != Kind::kNumber ? "\"" : "";
  std::vector<std::string> choices;
  if (shape.kind == Kind::kNumber) {
    choices = shape.number->endings("", stepper_.speller.numbers_to_try(1));
  } else if (shape.kind == Kind::kWords) {
    for (const uint32_t rank :
         shape.words.by_length(stepper_.speller.words_to_try(kWordsCompared), false)) {
      choices.push_back(stepper_.speller.spell(shape.words[rank]));
    }
  } else if (!piece.is_written_out && shape.text->shortest_ending(0, 0) > kLongestCountedString) {
    counter.add(piece, quote);
    counter.skip(piece, tables_.survey->ending_tokens(*shape.text, {0, 0, {}}, false));
    return counter.add(piece, quote);
  } else {
    stepper_.speller.any_ending(*shape.text, {0, 0, {}}, [&](const std::string& characters) {
      choices.push_back(spelled(*shape.text, characters));
      return true;
    });
  }
  if (choices.empty()) return counter.skip(piece, kUnbounded);
  const std::string& best =
      cheapest(choices, [&](const std::string& one) { return counter.count(one); });
  counter.add(piece, quote), counter.add(piece, best), counter.add(piece, quote);
}

}  // namespace constrain

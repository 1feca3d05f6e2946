// What it takes to finish a reading: the JSON machine's ending, put into the style and counted.
//
// That is too slow for the hundred thousand tokens that stay within a string or a number. There the
// cost is a linear function of the JSON machine's own, which counts bytes, so that its mask builder
// can judge them in bulk. A steeper line is a bound for any reading, and far from the limit nothing
// is counted more closely than that.
#pragma once

#include "json/endings.hpp"
#include "styled/stepper.hpp"
#include "tokens/markers.hpp"

namespace constrain::styled {

// A style that writes a key again allows no longer one.
constexpr size_t kLongestRepeatedKey = 64;

struct Style {
  std::shared_ptr<const Program> program;
  Markers markers;
  // The most tokens that the style puts around one value, and the same for each byte of JSON.
  int64_t value_tokens, byte_tokens;
  // Whether all that an ending ever adds is the required keys of the open objects, with values that
  // have no members. Most tools are so.
  bool has_flat_endings = false;
};

// A *part* of a reading keeps only one of the shapes that its open scalar may have, since what has
// to follow depends on that. This calls `visit(part)` with each, until it says true.
template <typename Visit>
bool any_part(const Reading& reading, Visit visit) {
  if (reading.json.scanners.size() <= 1) return visit(reading);
  for (uint32_t scanner = 0; scanner < reading.json.scanners.size(); ++scanner) {
    Reading part = reading;
    part.json.scanners.keep_only(scanner);
    if (visit(part)) return true;
  }
  return false;
}

class Costs {
 public:
  Costs(const Style& style, const constrain::Stepper& json)
      : endings(json),
        style_(style),
        program_(*style.program),
        json_(json),
        splitter_(json.index) {}

  Endings endings;
  int64_t steps = 0;  // The work so far, besides the planner's.

  // Its tokens are `kUnbounded` if there is no ending.
  Cost cost(const Reading& reading, Budget budget);
  // For a part.
  std::optional<MarkedText> ending(const Reading& reading);

  struct Line {
    int64_t factor, offset;
    int64_t key_copies = 0;  // How often the ending writes the open key again, as in `<a>1</a>`.

    // For a state in which the open key has so many bytes. Such keys are ASCII.
    Line with_key(int64_t bytes) const { return {factor, offset + key_copies * bytes}; }
    int64_t at(int64_t bytes) const {
      return bytes == kUnbounded ? bytes : plus(times(factor, bytes), offset);
    }
    Cost at(Cost bytes) const { return {at(bytes.tokens)}; }
    // The budget for the JSON machine under which a cost fits this one.
    Budget within(Budget budget) const;
  };
  // For an open string or number. It is the same after any token that stays within that. Under a
  // limit, the reading has to be a part.
  std::optional<Line> line(const Reading& reading, Budget budget);

 private:
  // What stays the same through a run of blanks, a piece of text or an open scalar.
  struct Known {
    std::shared_ptr<const Frame> frame;
    Phase phase;
    std::optional<Endings::Written> ending;
  };
  using Place = std::tuple<std::shared_ptr<const Frame>, std::shared_ptr<const Caller>, int32_t,
                           uint32_t, int32_t, uint32_t, uint32_t>;

  Cost cost_of_part(const Reading& part, Budget budget);
  const std::optional<Endings::Written>& json_ending(const JsonState& state);
  Line rough_line(const Reading& reading) const;
  std::optional<Line> exact_line(const Reading& reading);
  std::optional<MarkedText> restyled(const Reading& reading, std::string_view json) const;
  // Whether the program can go on from there to write the start of this JSON.
  bool suits(int32_t at, std::string_view json) const;

  const Style& style_;
  const Program& program_;
  const constrain::Stepper& json_;
  Splitter splitter_;
  Known known_{};
  std::map<Place, std::optional<Line>> lines_;
};

}  // namespace constrain::styled

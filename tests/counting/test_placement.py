"""The counted point, net occupancy, blurring and the placement page, through `count`."""

import shlex
from pathlib import Path

import av
import numpy as np
import pytest
from bs4 import BeautifulSoup

from modelpack_reid import UserError
from tests.fixtures.browser import run_probe_page
from tests.fixtures.onnx_detectors import write_red_yolox

pytestmark = pytest.mark.usefixtures("skip_count_report")

CLICKING_PAGE = """<!doctype html><iframe src="preview.html" style="width: 1000px"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const view = page.querySelector("svg");
  const click = ([x, y]) => {
    const point = new DOMPoint(x, y).matrixTransform(view.getScreenCTM());
    view.dispatchEvent(new MouseEvent("click", {clientX: Math.round(point.x), clientY: Math.round(point.y)}));
  };
  page.getElementById("name").value = "Ann's door";
  [[160, 1], [160, 119]].forEach(click);
  page.getElementById("reverse").click();
  [[10, 10], [20, 20]].forEach(click);
  page.getElementById("undo").click();
  page.querySelector("[value=zone]").click();
  [[20, 50], [120, 50], [120, 110], [20, 110], [21, 51]].forEach(click);
  document.body.textContent = encodeURIComponent(JSON.stringify(page.getElementById("flags").value));
};</script>"""
DESCENT_TRAJECTORY = ("red", (0, 160, 60), (3, 160, 100))
"""The feet move from y = 60 to 100, and the centre from 35 to 75."""


@pytest.mark.parametrize(
    ("anchor", "expected_counts"), [((), (0, 1)), ("feet", (0, 1)), ("center", (1, 0)), ("Centre@street", (1, 0))]
)
def test_anchor_selects_the_point_that_crosses(make_synthetic_video, run_count, anchor, expected_counts):
    inputs = make_synthetic_video(DESCENT_TRAJECTORY).write_count_inputs()

    result = run_count(**inputs, line=["upper:0,50,320,50", "lower:0,85,320,85"], anchor=anchor)

    assert (result["lines"]["upper"]["in"], result["lines"]["lower"]["in"]) == expected_counts


def test_net_occupancy_accumulates_over_the_intervals(make_synthetic_video, door_line, run_count):
    trajectory = ("red", (0, 120, 100), (1, 200, 100), (3, 200, 100), (4, 120, 100))
    inputs = make_synthetic_video(trajectory).write_count_inputs()

    result = run_count(**inputs, line=door_line, interval=1)

    intervals = result["inputs"]["street"]["intervals"]
    assert [interval["net_occupancy"]["door"] for interval in intervals] == [1, 1, 1, 0, 0]
    assert result["net_occupancy"] == {"door": 0}


@pytest.mark.parametrize("rotation", [0, 90])
def test_motion_detector_needs_no_model(make_synthetic_video, left_to_right_trajectory, door_line, run_count, rotation):
    video_path = make_synthetic_video(left_to_right_trajectory).write_video(rotation=rotation)

    result = run_count(input=video_path, detector="motion", line=door_line)

    assert (result["detector"], result["visits"], result["lines"]) == ("motion", 1, {"door": {"in": 1, "out": 0}})


@pytest.mark.parametrize("motion", [True, False])
def test_default_detector_is_yolox_at_five_frames_per_second(
    make_synthetic_video, left_to_right_trajectory, run_count, tmp_path, monkeypatch, motion
):
    model_path = write_red_yolox(tmp_path / "yolox.onnx")
    monkeypatch.setattr("modelpack_reid.detectors.yolox.download_weights", lambda source, hint: model_path)

    result = run_count(input=make_synthetic_video(left_to_right_trajectory).write_video(), motion=motion)

    assert result["detector"] == "yolox_s"
    assert result["inputs"]["street"]["analysed_frames"] == 25
    assert result["visits"] > 0


def test_blur_removes_the_detail_inside_a_box(make_synthetic_video, run_count, tmp_path):
    video = make_synthetic_video(("red", (0, 100, 100), (5, 100, 100)))
    detections_path = tmp_path / "det.txt"
    detections_path.write_text("".join(f"{number},-1,71,31,60,85,1\n" for number in range(1, 51)))
    inputs = {"input": video.write_video(), "detector": detections_path, "video": True}

    def measure_max_gradient(blur):
        result = run_count(**inputs, blur=blur)
        with av.open(str(Path(result["output"], "street.mp4"))) as container:
            row = next(container.decode(video=0)).to_ndarray(format="rgb24")[150, 160:240, 1]
        return np.abs(np.diff(row.astype(int))).max()

    assert measure_max_gradient(blur=True) < 8 < 25 < measure_max_gradient(blur=False)


def test_blur_hides_a_person_outside_the_region_of_interest(make_synthetic_video, run_count):
    inputs = make_synthetic_video(("red", (0, 50, 100), (5, 50, 100))).write_count_inputs()

    result = run_count(**inputs, roi="160,0,320,120", video=True, blur=True)

    with av.open(str(Path(result["output"], "street.mp4"))) as container:
        row = next(container.decode(video=0)).to_ndarray(format="rgb24")[150, :300, 1]
    assert np.abs(np.diff(row.astype(int))).max() < 8


def test_blur_needs_a_video(run_count):
    with pytest.raises(UserError, match="--blur needs --video"):
        run_count(input="street.mp4", blur=True)


def test_placement_page_holds_the_frame_and_keeps_names_as_text(make_synthetic_video, run_count):
    video_path = make_synthetic_video(DESCENT_TRAJECTORY).write_video()

    result = run_count(input=video_path, line="</script><b>:160,0,160,120", preview=True)

    page = BeautifulSoup(Path(result["page"]).read_text(), "html.parser")
    assert page.svg["viewbox"] == "0 0 320 120"
    assert page.svg.image["href"].startswith("data:image/jpeg")
    assert "[[160.0, 0.0], [160.0, 120.0]]" in page.script.string
    assert page.b is None


def test_clicks_on_the_placement_page_give_flags(make_synthetic_video, run_count, browser_path):
    result = run_count(input=make_synthetic_video(DESCENT_TRAJECTORY).write_video(), preview=True)

    flags = run_probe_page(browser_path, Path(result["output"]), CLICKING_PAGE)

    assert shlex.split(flags) == ["--line=Ann's door:160,120,160,0", "--zone=zone1:20,50,120,50,120,110,20,110"]
